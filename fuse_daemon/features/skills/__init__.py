"""Skills: instructions that the model or the user loads by name."""
