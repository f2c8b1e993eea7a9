// A library whose constructor runs Python, which lets go of the GIL.
int PyRun_SimpleString(const char *source);

__attribute__((constructor)) static void start(void) { PyRun_SimpleString("__import__('time').sleep(0.05)"); }
