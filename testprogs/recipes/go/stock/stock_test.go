package stock

import "testing"

type shelf struct{ count int }

func count(shelves map[string]*shelf, name string) int {
	return shelves[name].count // PANICS
}

func TestUnknownShelf(t *testing.T) {
	if count(nil, "tea") != 0 {
		t.Fail()
	}
}
