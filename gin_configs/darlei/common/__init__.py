"""Parts that the shipped Gin files include."""
