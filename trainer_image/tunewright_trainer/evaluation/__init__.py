"""A model's scores against its baseline's: which rows, their intervals, and what is stored."""
