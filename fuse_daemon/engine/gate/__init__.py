"""The one gate: the policy, the classifier and the people who answer."""
