"""Generated road scenes, for the demo and the tests."""
