"""Each collective's algorithms, and the driver that runs them."""
