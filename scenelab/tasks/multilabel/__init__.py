"""The multi-label task: any number of labels a sample, with a sigmoid and a threshold for each."""
