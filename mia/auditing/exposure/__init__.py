"""The law of an attack's signal, the ways to estimate it, and the attack's success."""
