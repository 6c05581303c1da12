/* The library that tour.c loads. */
/* build: -shared -fPIC */
__thread long greetings = 40;

long greet(long number)
{
    greetings += 2;
    return number + greetings; /* GREETED */
}
