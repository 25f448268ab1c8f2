"""One package for each method or family of methods, and the code that they share."""
