"""The routes to a model: a gateway, a provider through litellm, and the local model."""
