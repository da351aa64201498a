"""GGUF in Q8_0, for llama.cpp and Ollama."""
