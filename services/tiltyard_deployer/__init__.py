"""The deployer: keeps a predictor running for each wanted service, and none for any other."""
