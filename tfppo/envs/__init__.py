"""Gymnasium and PettingZoo environments behind one array interface. No TensorFlow here."""
