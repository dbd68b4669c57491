"""Each paper's runs as data, and the code that trains, measures and records them."""
