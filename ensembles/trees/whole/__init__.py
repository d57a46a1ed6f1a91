"""The grower that makes a whole tree on one thread."""
