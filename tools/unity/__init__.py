"""A stand-in for a Unity build, and the comparison with ML-Agents' own trainer on it."""
