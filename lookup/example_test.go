package lookup_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/sluice/sluice/lookup"
	"github.com/sluice/sluice/worker"
)

func Example() {
	shops, err := lookup.Open("testdata/shops.csv", lookup.Config{Columns: []string{"host", "token"}})
	if err != nil {
		log.Fatal(err)
	}
	defer shops.Close()

	row, _ := shops.Row("acme")
	fmt.Println(row["host"])

	_, err = shops.Row("globex")
	fmt.Println(err)
	fmt.Println(errors.Is(err, lookup.ErrNoRow), errors.Is(err, worker.ErrTemporary))
	// Output:
	// acme.shop.example
	// shops.csv has no row for "globex"
	// true true
}
