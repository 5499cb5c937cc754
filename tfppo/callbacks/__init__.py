"""The hooks into `PPO.learn`, and what tfppo itself does with them."""
