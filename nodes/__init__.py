"""The built-in nodes, by family. They use only public names, as a third party's would."""
