/* Lets Grid Engine's test_drmaa.c compile without Grid Engine. Only ST_ATTRIBUTE_CHECK needs more than this. */
#include <stdbool.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

typedef void lList, lListElem, lCondition, lEnumeration;
typedef unsigned u_long32;
typedef struct { lList *(*gdi)(); } sge_gdi_ctx_class_t;

enum { AE_OK, SGE_JB_LIST, SGE_GDI_GET };

#define sge_free(pointer) (free((void *)*(pointer)), *(pointer) = NULL)
#define sge_realloc(pointer, size, abort) realloc(pointer, size)
#define cl_com_gethostname(name, ...) gethostname(*(name) = calloc(1, 256), 255)
#define SGE_EXIT(context, status) exit(status)
#define FCLOSE(file) if (fclose(file)) goto FCLOSE_ERROR
#define MSG_FILE_NOCLOSE_SS "cannot close %s: %s"
#define MSG_FILE_ERRORCLOSEINGXY_SS MSG_FILE_NOCLOSE_SS

#define sge_gdi2_setup(...) AE_OK
#define answer_list_print_err_warn(...) 0
#define lFirst(...) NULL
#define lWhat(...) NULL
#define lWhere(...) NULL
#define lGetString(...) ""

#define DENTER_MAIN(...)
#define answer_list_output(...)
#define lFreeList(...)
#define lFreeWhat(...)
#define lFreeWhere(...)
#define sge_gdi2_shutdown(...)
#define sge_gdi_ctx_class_destroy(...)
#define sge_prof_cleanup()
