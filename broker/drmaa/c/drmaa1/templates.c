/* A job template keeps its names and values as they were given, once the daemon has approved them. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

typedef struct attribute {
    struct attribute *next;
    bool is_vector;
    buffer fields; /* The fields are in wire order: the name, the count, the values. */
} attribute;

struct drmaa_job_template_s {
    attribute *first;
};

/* This lock guards the contents of all templates. It is never held during a call. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void free_attribute(attribute *it)
{
    if (it)
        buffer_free(&it->fields);
    free(it);
}

/* Find the link that points to the attribute, or the NULL link at the end. */
static attribute **link_to(drmaa_job_template_t *jt, const char *name)
{
    attribute **link = &jt->first;
    while (*link && strcmp((*link)->fields.data, name))
        link = &(*link)->next;
    return link;
}

int drmaa_allocate_job_template(drmaa_job_template_t **jt, char *diagnosis, size_t diagnosis_size)
{
    REQUIRE(jt);
    *jt = NULL;
    int number = check_session(DIAGNOSIS);
    if (!number && !(*jt = calloc(1, sizeof **jt)))
        return refuse(DRMAA_ERRNO_NO_MEMORY, NULL, DIAGNOSIS);
    return number;
}

int drmaa_delete_job_template(drmaa_job_template_t *jt, char *diagnosis, size_t diagnosis_size)
{
    REQUIRE(jt);
    for (attribute *it = jt->first, *next; it; it = next) {
        next = it->next;
        free_attribute(it);
    }
    free(jt);
    return DRMAA_ERRNO_SUCCESS;
}

void put_template(buffer *request, const drmaa_job_template_t *jt)
{
    long long count = 0;
    pthread_mutex_lock(&lock);
    for (const attribute *it = jt->first; it; it = it->next)
        count++;
    buffer_put_number(request, count);
    for (const attribute *it = jt->first; it; it = it->next)
        buffer_append(request, it->fields.data, it->fields.size);
    pthread_mutex_unlock(&lock);
}

static bool keep(drmaa_job_template_t *jt, const char *name, bool is_vector, const char *const *values)
{
    attribute *new = calloc(1, sizeof *new);
    if (new) {
        new->is_vector = is_vector;
        buffer_put(&new->fields, name);
        buffer_put_list(&new->fields, values);
    }
    if (!new || new->fields.failed) {
        free_attribute(new);
        return false;
    }
    pthread_mutex_lock(&lock);
    attribute **link = link_to(jt, name), *old = *link;
    new->next = old ? old->next : NULL;
    *link = new;
    pthread_mutex_unlock(&lock);
    free_attribute(old);
    return true;
}

static int set(drmaa_job_template_t *jt, const char *name, bool is_vector, const char *const *values,
               char *diagnosis, size_t diagnosis_size)
{
    session_call it;
    REQUIRE(jt);
    REQUIRE(name);
    buffer *request = begin_in_session(&it);
    buffer_put(request, name);
    buffer_put_number(request, is_vector);
    buffer_put_list(request, values);
    int number = send_in_session(&it, "drmaa/check_attribute", 0, DIAGNOSIS);
    if (!number && !keep(jt, name, is_vector, values))
        number = refuse(DRMAA_ERRNO_NO_MEMORY, NULL, DIAGNOSIS);
    return end_in_session(&it, number);
}

int drmaa_set_attribute(drmaa_job_template_t *jt, const char *name, const char *value, char *diagnosis,
                        size_t diagnosis_size)
{
    REQUIRE(value);
    return set(jt, name, false, (const char *[]){value, NULL}, DIAGNOSIS);
}

int drmaa_set_vector_attribute(drmaa_job_template_t *jt, const char *name, const char *values[],
                               char *diagnosis, size_t diagnosis_size)
{
    REQUIRE(values);
    return set(jt, name, true, values, DIAGNOSIS);
}

/* Copy the attribute, if it is set, and skip its name and count so that the values come next. */
static bool recall(drmaa_job_template_t *jt, const char *name, bool is_vector, buffer *values)
{
    pthread_mutex_lock(&lock);
    const attribute *it = *link_to(jt, name);
    bool is_set = it && it->is_vector == is_vector;
    if (is_set)
        buffer_append(values, it->fields.data, it->fields.size);
    pthread_mutex_unlock(&lock);
    buffer_take(values);
    buffer_take(values);
    return is_set;
}

static int get(drmaa_job_template_t *jt, const char *name, bool is_vector, drmaa_attr_values_t **values,
               char *diagnosis, size_t diagnosis_size)
{
    session_call it;
    int number = DRMAA_ERRNO_SUCCESS;

    REQUIRE(jt);
    REQUIRE(name);
    buffer *request = begin_in_session(&it);
    if (!it.in_session || !recall(jt, name, is_vector, &it.wire.reply)) {
        buffer_put(request, name);
        buffer_put_number(request, is_vector);
        number = send_in_session(&it, "drmaa/default_attribute", !is_vector, DIAGNOSIS);
    }
    if (!number && !(*values = list_from(&it.wire.reply)))
        number = refuse(DRMAA_ERRNO_NO_MEMORY, NULL, DIAGNOSIS);
    return end_in_session(&it, number);
}

int drmaa_get_attribute(drmaa_job_template_t *jt, const char *name, char *value, size_t size, char *diagnosis,
                        size_t diagnosis_size)
{
    drmaa_attr_values_t *values = NULL;
    REQUIRE(value);
    int number = get(jt, name, false, &values, DIAGNOSIS);
    drmaa_get_next_attr_value(values, value, size);
    drmaa_release_attr_values(values);
    return number;
}

int drmaa_get_vector_attribute(drmaa_job_template_t *jt, const char *name, drmaa_attr_values_t **values,
                               char *diagnosis, size_t diagnosis_size)
{
    REQUIRE(values);
    *values = NULL;
    return get(jt, name, true, values, DIAGNOSIS);
}

static int get_names(bool of_vectors, drmaa_attr_names_t **names, char *diagnosis, size_t diagnosis_size)
{
    session_call it;
    REQUIRE(names);
    *names = NULL;
    buffer_put_number(begin_in_session(&it), of_vectors);
    int number = send_in_session(&it, "drmaa/attribute_names", 0, DIAGNOSIS);
    if (!number && !(*names = list_from(&it.wire.reply)))
        number = refuse(DRMAA_ERRNO_NO_MEMORY, NULL, DIAGNOSIS);
    return end_in_session(&it, number);
}

int drmaa_get_attribute_names(drmaa_attr_names_t **names, char *diagnosis, size_t diagnosis_size)
{
    return get_names(false, names, DIAGNOSIS);
}

int drmaa_get_vector_attribute_names(drmaa_attr_names_t **names, char *diagnosis, size_t diagnosis_size)
{
    return get_names(true, names, DIAGNOSIS);
}
