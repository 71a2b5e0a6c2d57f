"""The long measurements that `mia benchmark` records for the book."""
