"""Starting from another policy: cloning demonstrations, and staying near a reference."""
