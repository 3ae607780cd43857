"""Blending algorithms. `SomeBlender.fit(view)` returns a serializable `FittedSomething`, which predicts."""
