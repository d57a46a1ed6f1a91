"""The parts of `matrix.py`: a cell is one kind of work on one table, raced between Silvics and its peers."""
