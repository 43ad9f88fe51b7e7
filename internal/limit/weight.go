package limit

import "cmp"

// TenantAt gives whose call this is at the key of a limit, and that tenant's weight. It is the call's first
// other need under a limit that has weights, preferring one with a weight of its own. Calls without one give zero values.
func (r *Registry) TenantAt(needs []Need, limit, key string) (tenant KeyName, weight float64) {
	for _, need := range needs {
		rules := r.RulesOf(need.Limit)
		if rules == nil || !rules.Weighted || need.Limit == limit && need.Key == key {
			continue
		}
		if weight := rules.Of(need.Key, need.Tier).Weight; weight > 0 {
			return KeyName{need.Limit, need.Key}, weight
		}
		tenant = cmp.Or(tenant, KeyName{need.Limit, need.Key})
	}
	if tenant == (KeyName{}) {
		return tenant, 0
	}
	return tenant, 1
}

// WeightAt gives the weight with which a call takes turns at the key of a limit, or 0 if its limits have no weights.
func (r *Registry) WeightAt(needs []Need, limit, key string) float64 {
	_, weight := r.TenantAt(needs, limit, key)
	return weight
}
