"""The server of `scenelab label`."""
