"""A catalog that fits a model: four tools that find, describe and run all the others."""
