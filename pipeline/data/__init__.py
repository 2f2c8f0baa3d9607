"""Values and the contract between a node and the runtime. Depends on nothing else in the package."""
