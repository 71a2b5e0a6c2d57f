"""The audit itself: from a user's model or arrays to a result, its files and its report."""
