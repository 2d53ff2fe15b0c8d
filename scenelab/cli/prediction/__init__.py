"""The implementation of `scenelab predict`: its inputs, output formats and options."""
