package prices

import "testing"

func discounted(cents, percent int) int { return cents - cents/100*percent }

func TestOddCents(t *testing.T) {
	t.Log("taking a tenth off")
	if got := discounted(250, 10); got != 225 {
		t.Errorf("got %d, want 225", got) // FAILS
	}
}
