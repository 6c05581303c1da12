"""The code of `scripts/compatibility`. docs/compatibility.md says how to add a case."""
