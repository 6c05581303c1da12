/* glibc maps its locale files, and maps its table of converters shared and read-only. */
#include "support.h"
#include <iconv.h>
#include <langinfo.h>
#include <locale.h>
#include <wchar.h>
#include <wctype.h>

int main(void)
{
    wchar_t wide[8];
    CHECK(setlocale(LC_ALL, "C.UTF-8") && strcmp(nl_langinfo(CODESET), "UTF-8") == 0);
    CHECK(mbstowcs(wide, "größe", COUNT(wide)) == 5 && towupper(wide[2]) == L'Ö');
    CHECK(wcwidth(L'語') == 2);

    char converted[16], *in = "ö", *out = converted;
    iconv_t converter = iconv_open("UCS-4BE", "UTF-8");
    CHECK(converter != (iconv_t)-1 && iconv(converter, &in, &(size_t){2}, &out, &(size_t){16}) == 0);
    CHECK(memcmp(converted, "\0\0\0\xf6", 4) == 0 && iconv_close(converter) == 0);
    printf("%ls at %ld\n", wide, nanoseconds());
    return 0;
}
