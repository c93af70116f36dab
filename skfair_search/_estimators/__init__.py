"""Building, fitting and inspecting estimators."""
