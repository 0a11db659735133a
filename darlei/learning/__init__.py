"""PPO, and the lifetime in which one body learns with it."""
