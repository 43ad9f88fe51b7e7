package turns

import "testing"

type tenant struct {
	name         string
	cost, weight float64
}

func join(o *Order[tenant], t tenant, turn Turn) *Taker[tenant] {
	taker := &Taker[tenant]{Value: t}
	o.Set(taker, turn)
	return taker
}

func serve(o *Order[tenant], level *Level, times int) (served string) {
	for range times {
		next := o.First()
		level.Reach(next.Turn())
		o.Set(next, next.Turn().After(next.Value.cost, next.Value.weight))
		served += next.Value.name
	}
	return served
}

func TestTakersShareByCostAndWeight(t *testing.T) {
	var order Order[tenant]
	join(&order, tenant{name: "a", cost: 1, weight: 1}, 0)
	join(&order, tenant{name: "b", cost: 1, weight: 2}, 0)
	join(&order, tenant{name: "c", cost: 2, weight: 1}, 0)
	if got, want := serve(&order, &Level{}, 14), "abcbabbabcbabb"; got != want {
		t.Errorf("served %s, want %s", got, want)
	}
}

func TestIdlenessEarnsNothingAndWipesOutNothing(t *testing.T) {
	var order Order[tenant]
	var level Level
	heavy := join(&order, tenant{name: "h", cost: 8, weight: 1}, 0)
	join(&order, tenant{name: "a", cost: 1, weight: 1}, 0)
	serve(&order, &level, 1)
	order.Remove(heavy)
	serve(&order, &level, 6)

	order.Set(heavy, level.Rejoin(heavy.Turn(), 0))
	join(&order, tenant{name: "n", cost: 1, weight: 1}, level.Rejoin(0, 0))
	if got, want := serve(&order, &level, 8), "nananahn"; got != want {
		t.Errorf("served %s, want %s", got, want)
	}
}

func TestRemovingATakerTwiceLeavesTheOthers(t *testing.T) {
	var order Order[tenant]
	gone, stays := join(&order, tenant{}, 0), join(&order, tenant{}, 1)
	order.Remove(gone)
	order.Remove(gone)
	if order.Len() != 1 || order.First() != stays {
		t.Errorf("%d wait, want only the one that stayed", order.Len())
	}
	if order.Remove(stays); order.First() != nil {
		t.Error("an empty order has a first taker")
	}
}
