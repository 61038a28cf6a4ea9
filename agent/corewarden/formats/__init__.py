"""Text and API objects to the model's values, without I/O."""
