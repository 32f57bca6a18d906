"""What searches return: flat columns, single results and batches."""
