"""Files: written whole or not at all, read as text, and the archive that holds a checkpoint."""
