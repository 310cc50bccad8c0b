int main(void) { return MADE + OPTION; }
