"""The known biomes, their recombinations, and the frozen splits."""
