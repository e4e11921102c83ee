"""What connects a C++ op to autograd, the compiler and `torch.func`."""
