"""Answers for users: the predictor, the solver behind it, derivatives and result files."""
