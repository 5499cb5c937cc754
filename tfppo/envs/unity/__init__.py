"""Unity builds and the editor, through the protocol of ML-Agents."""
