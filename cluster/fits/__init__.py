"""Running a fit: its journal and checkpoint, its memory and disk, and its site when it is local."""
