"""Reading photos, and telling which are copies of one another."""
