"""The ways from rows to a spectrum. `plan.py` chooses among them."""
