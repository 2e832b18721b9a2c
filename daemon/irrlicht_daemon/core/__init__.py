"""Types and utilities shared by all features. They import no other package of the daemon."""
