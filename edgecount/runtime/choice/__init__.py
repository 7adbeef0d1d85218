"""Which backend and which graph run a bundle on this machine."""
