"""Training and evaluation from Python: `scenelab.Classifier` and `scenelab.evaluate`."""
