"""layout advise: which fixed slices would have given past jobs the shortest waits."""
