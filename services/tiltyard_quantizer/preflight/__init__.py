"""What is learned and refused before the weights are downloaded."""
