"""What old runtimes, browsers and microcontrollers lack, and what stands in for it."""
